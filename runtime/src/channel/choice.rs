//! How the arms of a `Select`, each waiting on its own channel, agree on one winner.
//!
//! A choice is open until it is decided, once, by whoever makes an arm take effect or by the
//! `Select` giving up. Its lock is taken under a channel's lock, and never the other way round.

use std::sync::Arc;

use crate::primitives::Lock;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Choice {
    Open,
    Won(usize),
    Abandoned,
}

/// What a send or a receive must win before it takes effect.
pub(super) enum Claim {
    /// A plain call has no rivals.
    Free,
    Arm {
        choice: Arc<Lock<Choice>>,
        index: usize,
    },
}

/// The outcome of [`Claim::win_with`].
pub(super) enum Pairing {
    Won,
    /// The caller's `Select` is decided already.
    Lost,
    /// The partner's `Select` is decided already.
    PartnerLost,
}

impl Claim {
    /// Decides for this arm, unless it is too late.
    #[inline]
    pub(super) fn win(&self) -> bool {
        let Claim::Arm { choice, index } = self else { return true };
        let mut choice = choice.lock();
        let open = *choice == Choice::Open;
        if open {
            *choice = Choice::Won(*index);
        }
        open
    }

    /// Decides for both this arm and the partner's, or for neither. They must not be rivals.
    pub(super) fn win_with(&self, partner: &Claim) -> Pairing {
        match (self, partner) {
            (Claim::Free, _) if partner.win() => Pairing::Won,
            (Claim::Free, _) => Pairing::PartnerLost,
            (_, Claim::Free) if self.win() => Pairing::Won,
            (_, Claim::Free) => Pairing::Lost,
            (
                Claim::Arm { choice: ours, index },
                Claim::Arm { choice: theirs, index: their_index },
            ) => {
                // By address, since the two may be meeting on another channel at the same time.
                let (mut ours, mut theirs) = if Arc::as_ptr(ours) < Arc::as_ptr(theirs) {
                    (ours.lock(), theirs.lock())
                } else {
                    let theirs = theirs.lock();
                    (ours.lock(), theirs)
                };
                if *ours != Choice::Open {
                    return Pairing::Lost;
                }
                if *theirs != Choice::Open {
                    return Pairing::PartnerLost;
                }
                (*ours, *theirs) = (Choice::Won(*index), Choice::Won(*their_index));
                Pairing::Won
            }
        }
    }

    /// Whether both are arms of one `Select`, which cannot send to itself.
    pub(super) fn is_rival_of(&self, other: &Claim) -> bool {
        matches!((self, other), (Claim::Arm { choice: ours, .. }, Claim::Arm { choice: theirs, .. })
            if Arc::ptr_eq(ours, theirs))
    }
}
