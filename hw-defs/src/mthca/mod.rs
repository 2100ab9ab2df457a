//! InfiniHost, in Tavor and MemFree mode.
