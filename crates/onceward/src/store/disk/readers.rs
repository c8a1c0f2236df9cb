//! The few threads that read. The caller's runtime would start hundreds, and each keeps memory of its own.

use tokio::runtime::{Builder, Handle, Runtime};

use crate::cores::Cores;

const THREADS: usize = 4;

#[derive(Debug)]
pub(super) struct Readers {
    pub handle: Handle,
    pool: Option<Runtime>,
}

impl Readers {
    pub fn new() -> std::io::Result<Self> {
        // Each is started by whichever thread needs it, which may be bound to one core.
        let cores = Cores::allowed();
        let pool = Builder::new_current_thread()
            .on_thread_start(move || cores.bind())
            .max_blocking_threads(THREADS)
            .thread_name("onceward-reader")
            .build()?;
        Ok(Self { handle: pool.handle().clone(), pool: Some(pool) })
    }
}

/// A plain drop would panic inside another runtime.
impl Drop for Readers {
    fn drop(&mut self) {
        self.pool.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
