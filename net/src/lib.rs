//! Green sockets and servers for withy.
