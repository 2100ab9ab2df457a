//! Findings about work requests that failed without an error completion.

super::catalogue! { FASTREG_ENTRIES:
    CQE_MISSING = "cqe.missing", Error, InOrder,
        "A work request got no completion within its deadline, although firmware reports no error.";
    MKEY_WRONG_DATA = "mkey.wrong-data", Error, InOrder,
        "A write through a freshly registered key succeeded, but its bytes are not in the key's pages.";
}
