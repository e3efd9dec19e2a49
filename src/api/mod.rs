//! The operations, once, for the command line and the web.
