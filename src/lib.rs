//! Green threads for Rust: plain blocking code at an event loop's scale.

#[doc(inline)]
pub use withy_net as net;
#[doc(inline)]
pub use withy_os as os;
pub use withy_runtime::*;
