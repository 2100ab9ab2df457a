//! Connect-IB, and ConnectX-4 and later.
