//! How the arms of a `Select`, each waiting on its own channel, agree on one winner.
//!
//! A choice starts `Open` and is decided once: `Won` by whoever commits one of the arms, or
//! `Abandoned` by the `Select` at a cancel or a deadline. Its lock is taken under a channel's lock,
//! and never the other way round.

use std::sync::Arc;

use crate::engine::InnerMutex;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Choice {
    Open,
    Won(usize),
    Abandoned,
}

/// The right of a send or a receive to take effect. It must be committed first.
pub(super) enum Claim {
    /// A call outside a `Select`, which can always commit.
    Plain,
    Arm {
        choice: Arc<InnerMutex<Choice>>,
        index: usize,
    },
}

/// The outcome of [`Claim::commit_with`].
pub(super) enum Pairing {
    Committed,
    /// The caller's `Select` is decided already.
    TooLate,
    /// The peer's `Select` is decided already.
    PeerTooLate,
}

impl Claim {
    /// Makes this arm the winner, and says whether it could: its `Select` may be decided already.
    #[inline]
    pub(super) fn commit(&self) -> bool {
        let Claim::Arm { choice, index } = self else { return true };
        let mut choice = choice.lock();
        let open = *choice == Choice::Open;
        if open {
            *choice = Choice::Won(*index);
        }
        open
    }

    /// Commits both this claim and the peer's, or neither. They must not be of one `Select`.
    pub(super) fn commit_with(&self, peer: &Claim) -> Pairing {
        match (self, peer) {
            (Claim::Plain, _) if peer.commit() => Pairing::Committed,
            (Claim::Plain, _) => Pairing::PeerTooLate,
            (_, Claim::Plain) if self.commit() => Pairing::Committed,
            (_, Claim::Plain) => Pairing::TooLate,
            (
                Claim::Arm { choice: ours, index },
                Claim::Arm { choice: theirs, index: their_index },
            ) => {
                // Locked in address order: another thread may be pairing the same two `Select`s on
                // another channel.
                let (mut ours, mut theirs) = if Arc::as_ptr(ours) < Arc::as_ptr(theirs) {
                    (ours.lock(), theirs.lock())
                } else {
                    let theirs = theirs.lock();
                    (ours.lock(), theirs)
                };
                if *ours != Choice::Open {
                    return Pairing::TooLate;
                }
                if *theirs != Choice::Open {
                    return Pairing::PeerTooLate;
                }
                (*ours, *theirs) = (Choice::Won(*index), Choice::Won(*their_index));
                Pairing::Committed
            }
        }
    }

    /// Whether both are arms of one `Select`, which cannot send to itself.
    pub(super) fn is_same_select(&self, other: &Claim) -> bool {
        matches!((self, other), (Claim::Arm { choice: ours, .. }, Claim::Arm { choice: theirs, .. })
            if Arc::ptr_eq(ours, theirs))
    }
}
