//! Messages as lines on a pipe.

use std::io;

use rmcp::model::ErrorCode;
use rmcp::transport::async_rw::{JsonRpcMessageCodec, JsonRpcMessageCodecError};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio_util::bytes::BytesMut;
use tokio_util::codec::Decoder;

use super::{MAX_MESSAGE_BYTES, Message, Object};

pub(crate) struct Lines<R> {
    pipe: R,
    buffer: BytesMut,
    codec: JsonRpcMessageCodec<Object>,
}

impl<R: AsyncRead + Unpin> Lines<R> {
    pub fn new(pipe: R) -> Self {
        Self {
            pipe,
            buffer: BytesMut::new(),
            codec: JsonRpcMessageCodec::new_with_max_length(MAX_MESSAGE_BYTES),
        }
    }

    /// The next line's message, or the response that says why it has none. A bad line spoils no other.
    pub async fn next(&mut self) -> Option<Result<Message, Box<Message>>> {
        loop {
            match self.codec.decode(&mut self.buffer) {
                Ok(Some(frame)) => return Some(Message::from_frame(frame)),
                Ok(None) => self.buffer.reserve(16 << 10),
                Err(JsonRpcMessageCodecError::Serde(problem)) => {
                    return Some(Err(Message::unreadable(&problem)));
                }
                Err(_) => {
                    let why = format!("a message is over the limit of {} MiB", MAX_MESSAGE_BYTES >> 20);
                    return Some(Err(Message::refusal(ErrorCode::INVALID_REQUEST, why)));
                }
            }
            self.pipe.read_buf(&mut self.buffer).await.ok().filter(|&length| length > 0)?;
        }
    }
}

/// Writes each message whole, until there are no more.
pub(crate) async fn write_lines(
    mut messages: mpsc::Receiver<Message>,
    mut pipe: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    while let Some(message) = messages.recv().await {
        pipe.write_all((message.encode() + "\n").as_bytes()).await?;
        pipe.flush().await?;
    }
    Ok(())
}
