//! The traits that every family of channels implements in the same way.

/// `Clone` and `Debug` for ends that wrap one field. `Debug` shows what the function `$value` gives, if any.
macro_rules! end_traits {
    ($($end:ident $(shows $field:ident: $value:expr)?),*) => {$(
        impl<T> Clone for $end<T> {
            fn clone(&self) -> Self {
                Self(self.0.clone())
            }
        }

        end_traits!(@debug $end $(shows $field: $value)?);
    )*};
    (@debug $end:ident $(shows $field:ident: $value:expr)?) => {
        impl<T> std::fmt::Debug for $end<T> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($end))
                    $(.field(stringify!($field), &$value(self)))?
                    .finish_non_exhaustive()
            }
        }
    };
}

/// Defines `Iter` and `IntoIter` for the `Receiver` in scope, which end when its `recv` fails.
macro_rules! receiver_iterators {
    () => {
        /// The iterator of [`Receiver::iter`].
        #[derive(Debug)]
        pub struct Iter<'a, T> {
            receiver: &'a Receiver<T>,
        }

        /// As [`Iter`], but it owns the receiver.
        #[derive(Debug)]
        pub struct IntoIter<T> {
            receiver: Receiver<T>,
        }

        receiver_iterators!(Iter<'a, T>, &'a Receiver<T>, 'a);
        receiver_iterators!(IntoIter<T>, Receiver<T>);
    };
    ($iterator:ty, $receiver:ty $(, $life:lifetime)?) => {
        impl<$($life,)? T> Iterator for $iterator {
            type Item = T;

            // A frame that is open across a switch costs a mispredicted return.
            #[inline(always)]
            fn next(&mut self) -> Option<T> {
                self.receiver.recv().ok()
            }
        }

        impl<$($life,)? T> IntoIterator for $receiver {
            type Item = T;
            type IntoIter = $iterator;

            fn into_iter(self) -> $iterator {
                Self::IntoIter { receiver: self }
            }
        }
    };
}

/// `Display`, `Error` and the conversion to `io::Error`, from each variant's kind and text. A variant that
/// holds a `Cancelled` comes last, marked `@`, and becomes what that does. `$erased` leaves the message out.
macro_rules! error_traits {
    (
        $error:ident $(<$T:ident>)? as $erased:expr;
        $($variant:pat => $kind:ident, $text:literal;)*
        $(@ $cancelled:pat => $why:ident, $failure:literal;)?
    ) => {
        impl$(<$T>)? std::fmt::Display for $error$(<$T>)? {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                use $error::*;
                match self {
                    $($variant => write!(f, $text),)*
                    $($cancelled => write!(f, "{}: {}", $failure, $why),)?
                }
            }
        }

        impl$(<$T>)? std::error::Error for $error$(<$T>)? {}

        impl$(<$T>)? From<$error$(<$T>)?> for std::io::Error {
            #[allow(unused_variables, reason = "only the text needs a variant's fields")]
            fn from(error: $error$(<$T>)?) -> Self {
                use $error::*;
                let kind = match &error {
                    $($variant => std::io::ErrorKind::$kind,)*
                    $($cancelled => return $why.clone().into(),)?
                };
                Self::new(kind, $erased(error))
            }
        }
    };
}

pub(super) use error_traits;
pub(crate) use {end_traits, receiver_iterators};
