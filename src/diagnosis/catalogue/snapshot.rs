//! Findings of `snapshot` and `reg`.

super::catalogue! { SNAPSHOT_ENTRIES:
    GATEWAY_FAILED = "gateway.failed", Error, InOrder,
        "An mlx5 card's gateway could not be used, or firmware did not answer through it.";
    REG_REFUSED = "reg.refused", Error, InOrder,
        "Firmware refused to give a register. It may lack it, so this is not held against it.";
    SNAPSHOT_SAVED = "snapshot.saved", Note, InOrder,
        "The card showed an error, so a snapshot was saved before its driver was changed. A warning if it could not be saved.";
}
