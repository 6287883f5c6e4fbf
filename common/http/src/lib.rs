//! The HTTP client and server that all of faucet shares.
