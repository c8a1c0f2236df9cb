//! Which cores a thread runs on.
//!
//! On a busy machine, Linux puts a woken thread on the core of the one that woke it even while another idles,
//! so threads that keep waking each other end up on one.

/// Some cores; or none, where the system does not say which there are.
#[derive(Debug, PartialEq)]
pub(crate) struct Cores(Vec<usize>);

impl Cores {
    /// One of this many parts that have no core in common, counted from 0.
    pub fn share(&self, number: usize, of: usize) -> Self {
        Self(self.0.iter().copied().rev().skip(number).step_by(of).collect())
    }
}

#[cfg(target_os = "linux")]
impl Cores {
    const THIS_THREAD: nix::unistd::Pid = nix::unistd::Pid::from_raw(0);

    /// Those that this thread may use.
    pub fn allowed() -> Self {
        let allowed = nix::sched::sched_getaffinity(Self::THIS_THREAD).unwrap_or_default();
        Self((0..nix::sched::CpuSet::count()).filter(|&core| allowed.is_set(core) == Ok(true)).collect())
    }

    /// Keeps this thread, and those that it starts, to them.
    pub fn bind(&self) {
        let mut set = nix::sched::CpuSet::new();
        let listed = self.0.iter().try_for_each(|&core| set.set(core));
        if let Err(error) = listed.and_then(|()| nix::sched::sched_setaffinity(Self::THIS_THREAD, &set)) {
            tracing::debug!(%error, "a thread keeps the cores that it had");
        }
    }
}

#[cfg(not(target_os = "linux"))]
impl Cores {
    pub fn allowed() -> Self {
        Self(Vec::new())
    }

    pub fn bind(&self) {}
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::Cores;

    #[test]
    fn shares_divide_the_allowed_cores_and_bind_no_other_thread() {
        let all = Cores::allowed();
        let of = all.0.len().min(3);
        let bound = |number| {
            let share = all.share(number, of);
            let run = move || {
                share.bind();
                Cores::allowed().0
            };
            std::thread::spawn(run).join().unwrap()
        };
        let mut shared: Vec<usize> = (0..of).flat_map(bound).collect();
        shared.sort_unstable();
        assert_eq!((&Cores(shared), &Cores::allowed()), (&all, &all));
    }
}
