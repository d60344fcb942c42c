//! A user-space NFSv3 server.
