//! How a command ends.

use onceward::{Report, State};

/// The exit status. The order is from least to most in need of attention.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exit {
    Done,
    NotCompleted,
    Waiting,
    Refused,
    Interrupted,
}

impl Exit {
    pub fn of(report: &Report) -> Self {
        match (report.ended, report.state) {
            (false, _) => Self::Waiting,
            (true, State::Completed) => Self::Done,
            (true, _) => Self::NotCompleted,
        }
    }

    /// For a command that looks for trouble.
    pub fn unless(found: bool) -> Self {
        if found { Self::NotCompleted } else { Self::Done }
    }

    pub fn code(self) -> u8 {
        match self {
            Self::Done => 0,
            Self::NotCompleted => 1,
            Self::Refused => 2,
            Self::Waiting => 3,
            Self::Interrupted => 130,
        }
    }
}

/// Why a command was refused, or broke.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Runtime(#[from] onceward::Error),
    #[error(transparent)]
    Store(#[from] onceward::store::StoreError),
    #[error(transparent)]
    File(#[from] onceward_flow::FileError),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("{0}")]
    Other(String),
}

pub type Ended = Result<Exit, Failure>;
