//! What makes axum work whole: blocking handlers, this crate's types among its own, and its websockets.

mod apart;
mod blocking;
mod extract;
mod limit;
mod response;
mod websocket;

pub(crate) use self::blocking::Failure;
pub use self::blocking::blocking;
pub use self::limit::BodyLimit;
pub(crate) use self::limit::offer_limit;
pub(crate) use self::response::take_upgrade;
pub(crate) use self::websocket::offer_upgrade;
