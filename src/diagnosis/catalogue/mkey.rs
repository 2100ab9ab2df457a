//! Findings about MKeys.

super::catalogue! { MKEY_ENTRIES:
    MKEY_BELOW_ADVERTISED = "mkey.below-advertised", Warning, InOrder,
        "After a churn fewer keys fit than the card advertises: a lower limit, or a rare leak.";
    MKEY_BELOW_EXPECTED = "mkey.below-expected", Error, InOrder,
        "Fewer keys fit than `--expect-at-least` asks for.";
    MKEY_BUDGET = "mkey.budget", Note, InOrder,
        "Keys stopped at hcadiag's own `--memory`, not at a limit of the card; by an estimate, where another function gives the memory. An error where the limit was not the question or no key was made, and a warning where the estimate cut a churn short.";
    MKEY_DUPLICATE = "mkey.duplicate", Error, InOrder,
        "Firmware handed out a key whose table slot belongs to a live key.";
    MKEY_HOST_MEMORY = "mkey.host-memory", Note, InOrder,
        "Keys stopped because the host refused memory for them. An error where the limit was not the question.";
    MKEY_LEAK = "mkey.leak", Error, InOrder,
        "With every key freed, fewer fit than had fitted before.";
    MKEY_MEMORY_GROWTH = "mkey.memory-growth", Warning, InOrder,
        "The card took ever more memory while the number of live keys stayed the same.";
    MKEY_PASSING_REFUSAL = "mkey.passing-refusal", Warning, InOrder,
        "Firmware refused a key as if at a limit, and then made the next one.";
    MKEY_TABLE_FULL = "mkey.table-full", Note, InOrder,
        "Keys stopped at a full table of the profile. An error where the limit was not the question.";
}
