//! Findings that a kernel log can give.

super::catalogue! { LOG_ENTRIES:
    MKEY_LIMIT = "mkey.limit", Error, InOrder,
        "Firmware refused another memory key. A result in `mkey fill`, an error in a log.";
}
