mod bad_input;
mod forged;
mod http2;
mod keylog;
mod link;
mod timing;
mod tls;
