//! A loopback HTTP service that keeps its connections open, and answers each request with a payload.

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use super::load::payload;
use crate::Ended;

/// Starts it, and gives its URL.
pub async fn start() -> Ended<String> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/", listener.local_addr()?);
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(serve(BufReader::new(stream)));
        }
    });
    Ok(url)
}

async fn serve(mut stream: BufReader<TcpStream>) -> std::io::Result<()> {
    let (mut line, mut length) = (String::new(), 0);
    while stream.read_line(&mut line).await? > 0 {
        if let Some(number) = line.strip_prefix("content-length:") {
            length = number.trim().parse().map_err(std::io::Error::other)?;
        } else if line == "\r\n" {
            stream.read_exact(&mut vec![0; length]).await?;
            let body = serde_json::to_string(&payload())?;
            stream
                .write_all(
                    format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{body}", body.len()).as_bytes(),
                )
                .await?;
        }
        line.clear();
    }
    Ok(())
}
