//! `onceward mcp`: the gateway, and drafting its file.

use std::io::Write;
use std::path::Path;
use std::time::Duration;

use onceward::Plain;
use onceward_flow::{MAX_FILE_BYTES, ToolFile, read_text};
use onceward_mcp::{GATEWAY_VARIABLE, Gateway};

use crate::args::{Global, Mcp, McpCommand};
use crate::exit::{Ended, Exit, Failure};
use crate::listen::{bind, token};
use crate::print;
use crate::session::{Host, until_interrupted};

const TOKEN_VARIABLE: &str = "ONCEWARD_MCP_TOKEN";
/// How long a write in flight gets to end once the client has left.
const DRAIN: Duration = Duration::from_secs(10);

pub async fn mcp(global: &Global, mcp: &Mcp) -> Ended {
    let config = mcp
        .config
        .as_ref()
        .ok_or_else(|| Failure::Other("name the file of servers with --config FILE".into()))?;
    let host = Host::default();
    let file = host.files.read_tools(config)?;
    if std::env::var_os(GATEWAY_VARIABLE).is_some_and(|served| served == file.path()) {
        return Err(Failure::Other(format!(
            "{} has the gateway itself among its servers; keep them in a file of their own",
            config.display()
        )));
    }
    match mcp.command {
        Some(McpCommand::Init { write }) => init(&host, &file, write).await,
        None => serve(global, mcp, &host, file).await,
    }
}

async fn serve(global: &Global, mcp: &Mcp, host: &Host, file: ToolFile) -> Ended {
    for (name, why) in file.servers().iter().filter_map(|(name, server)| Some((name, server.as_ref().err()?)))
    {
        print::error(format_args!("the server {name} is left out: {why}"));
    }
    if mcp.no_token && mcp.listen.is_some_and(|address| !address.ip().is_loopback()) {
        return Err(Failure::Other("--no-token is only for a loopback address".into()));
    }
    let runtime = host.stand_by(global, &mcp.context).await?;
    let gateway = Gateway::new(runtime.clone(), file, host.servers.clone(), mcp.id.clone());
    let served = until_interrupted(async {
        if mcp.id.is_some() {
            gateway.task().await?;
        }
        let Some(address) = mcp.listen else {
            gateway.serve_stream(tokio::io::stdin(), tokio::io::stdout()).await;
            return Ok(Exit::Done);
        };
        let (listener, url) = bind(address).await?;
        let token = (!mcp.no_token).then(|| token(TOKEN_VARIABLE, "token")).transpose()?;
        print::remark(format_args!("listening on {url}/mcp"));
        onceward_server::serve(listener, gateway.router(token.map(|(token, _)| token))).await
    });
    let ended = served.await;
    gateway.drain(DRAIN).await;
    host.wind_down(&runtime, DRAIN, ended).await
}

async fn init(host: &Host, file: &ToolFile, write: bool) -> Ended {
    let draft = onceward_mcp::draft(file, &host.servers).await;
    host.servers.close().await;
    draft.problems.iter().for_each(print::error);
    for tool in &draft.changed {
        print::remark(format_args!("changed: {}; see that its entry still holds", Plain(tool)));
    }
    if write {
        let text = draft.put_into(&read_text(file.path(), MAX_FILE_BYTES)?);
        let why = "--write needs a file of plain JSON; without it the entries are printed, to be pasted in";
        replace(file.path(), &text.map_err(|_| Failure::Other(why.into()))?)?;
    } else {
        print::text(format_args!("{{\n  \"tools\": {}\n}}", draft.tools))?;
    }
    let place = if write {
        format!("are now in {}", file.path().display())
    } else {
        "go beside `mcpServers`; --write puts them there".into()
    };
    print::remark(format_args!(
        "{} new entries {place}. Read them: each effect is only the server's own word.",
        draft.added.len()
    ));
    Ok(Exit::unless(!draft.problems.is_empty()))
}

fn replace(path: &Path, text: &str) -> std::io::Result<()> {
    let path = path.canonicalize()?;
    let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    draft.write_all(text.as_bytes())?;
    draft.as_file().set_permissions(path.metadata()?.permissions())?;
    draft.as_file().sync_all()?;
    draft.persist(path).map(drop).map_err(Into::into)
}
