//! Pacing against models of clients and sockets, in virtual time.

mod bounds;
mod socket_model;
mod timing;
