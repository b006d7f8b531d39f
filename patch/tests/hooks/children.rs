//! `waitpid` and `waitid`.

use std::ffi::c_int;
use std::process::{ChildStdin, Command, Stdio};
use std::ptr::null_mut;

use libc::{ECHILD, EINVAL, P_ALL, P_PID, WEXITED, WNOHANG, WUNTRACED};

use crate::stage::*;

/// A child that exits with 3 once its input is dropped.
#[allow(clippy::zombie_processes, reason = "the tests reap it through libc")]
pub fn child() -> (c_int, ChildStdin) {
    let mut child =
        Command::new("sh").args(["-c", "read line; exit 3"]).stdin(Stdio::piped()).spawn().unwrap();
    (child.id() as c_int, child.stdin.take().unwrap())
}

/// The pid and the status that `waitid` reports.
fn waitid(kind: libc::idtype_t, id: c_int, options: c_int) -> Result<(c_int, c_int), c_int> {
    let mut info: libc::siginfo_t = zeroed();
    assert_eq!(c!(waitid(kind, id as _, &mut info, options))?, 0);
    // SAFETY: these are the fields that `waitid` sets.
    Ok(unsafe { (info.si_pid(), info.si_status()) })
}

#[test]
fn waitpid_waits_for_the_end_of_a_child() {
    both(|| {
        let ((pid, input), mut status) = (child(), 0);
        assert_eq!(c!(waitpid(pid, &mut status, WNOHANG)), Ok(0));
        assert_eq!(
            meanwhile(|| c!(waitpid(pid, &mut status, 0)), || drop(input)).0,
            Ok(pid as usize)
        );
        assert_eq!(libc::WEXITSTATUS(status), 3);
        assert_eq!(c!(waitpid(pid, &mut status, 0)), Err(ECHILD));
    });
}

#[test]
fn waitpid_sees_a_stop_when_asked_to() {
    both(|| {
        let ((pid, _input), mut status) = (child(), 0);
        let stop = || c!(kill(pid, libc::SIGSTOP));
        assert_eq!(
            meanwhile(|| c!(waitpid(pid, &mut status, WUNTRACED)), stop).0,
            Ok(pid as usize)
        );
        assert!(libc::WIFSTOPPED(status));
        c!(kill(pid, libc::SIGKILL)).unwrap();
        assert_eq!(c!(waitpid(pid, null_mut(), 0)), Ok(pid as usize));
    });
}

#[test]
fn waitid_waits_by_pid_and_by_pidfd() {
    both(|| {
        for kind in [P_PID, libc::P_PIDFD] {
            let (pid, input) = child();
            let pidfd = own(c!(syscall(libc::SYS_pidfd_open, pid, 0)));
            let id = if kind == P_PID { pid } else { fd(&pidfd) };
            assert_eq!(waitid(kind, id, WEXITED | WNOHANG), Ok((0, 0)));
            assert_eq!(waitid(kind, id, 0), Err(EINVAL));
            assert_eq!(
                meanwhile(|| waitid(kind, id, WEXITED | libc::WNOWAIT), || drop(input)).0,
                Ok((pid, 3))
            );
            assert_eq!(c!(waitid(kind, id as _, null_mut(), WEXITED)), Ok(0));
            assert_eq!(waitid(kind, id, WEXITED), Err(ECHILD));
        }
    });
}

#[test]
fn a_wait_for_any_child_finds_the_one_that_ends() {
    alone(|| {
        both(|| {
            let [(first, first_input), (second, second_input)] = [child(), child()];
            assert_eq!(
                meanwhile(|| c!(waitpid(-1, null_mut(), 0)), || drop(second_input)).0,
                Ok(second as usize)
            );
            assert_eq!(
                meanwhile(|| waitid(P_ALL, 0, WEXITED), || drop(first_input)).0,
                Ok((first, 3))
            );
            assert_eq!(c!(waitpid(-1, null_mut(), 0)), Err(ECHILD));
        });
    });
}
