//! ConnectX to ConnectX-3.
