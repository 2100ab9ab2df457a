//! Findings about stored results, side by side.

super::catalogue! { COMPARE_ENTRIES:
    DIFF_DIFFERS = "diff.differs", Error, InOrder,
        "Two runs differ in more than timing.";
    DIFF_NOT_TIMED = "diff.not-timed", Warning, InOrder,
        "`--max-slowdown` was given, and the two runs share no rate or median with enough samples to judge.";
    DIFF_SLOWER = "diff.slower", Error, InOrder,
        "The second run is slower than `--max-slowdown` allows, by more than noise explains.";
    FLEET_FAILED = "fleet.failed", Error, InOrder,
        "Cards among the results given to `report` failed, with the same first finding.";
    FLEET_ODD_CARD = "fleet.odd-card", Warning, InOrder,
        "A card differs from most of its peers in a capability, its link or its speed.";
    FLEET_UNTESTED = "fleet.untested", Error, InOrder,
        "A host was unreachable or gave no result, or a card's run could not be done or was stopped.";
}
