//! What the commands that listen have in common.

use std::env::VarError;
use std::net::SocketAddr;

use onceward_mcp::Token;
use tokio::net::TcpListener;

use crate::exit::Failure;
use crate::print;

/// A listener, and its URL.
pub async fn bind(address: SocketAddr) -> Result<(TcpListener, String), Failure> {
    let listener = TcpListener::bind(address)
        .await
        .map_err(|error| Failure::Other(format!("cannot listen on {address}: {error}")))?;
    if !address.ip().is_loopback() {
        print::remark("note: this is plain HTTP, and other machines can reach it; put TLS in front of it");
    }
    let url = format!("http://{}", listener.local_addr()?);
    Ok((listener, url))
}

/// The value of an environment variable, if that is set. The error omits the value, which may be a secret.
pub fn read_variable(name: &str) -> Result<Option<String>, Failure> {
    match std::env::var(name) {
        Ok(value) => Ok(Some(value)),
        Err(VarError::NotPresent) => Ok(None),
        Err(VarError::NotUnicode(_)) => Err(Failure::Other(format!("{name}: the value is not valid UTF-8"))),
    }
}

/// The token in a variable, if that is set.
pub fn given_token(variable: &str) -> Result<Option<Token>, Failure> {
    let token = read_variable(variable)?.map(|token| token.parse()).transpose();
    token.map_err(|problem| Failure::Other(format!("{variable}: {problem}")))
}

/// The token in a variable, or else a new one that is shown; and whether it is new.
pub fn token(variable: &str, label: &str) -> Result<(Token, bool), Failure> {
    Ok(given_token(variable)?.map_or_else(
        || {
            let token = Token::random();
            print::remark(format_args!(
                "{label}: {} (made for this run; set {variable} to choose one)",
                token.reveal()
            ));
            (token, true)
        },
        |token| (token, false),
    ))
}
