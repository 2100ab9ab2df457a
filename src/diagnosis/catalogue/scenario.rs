//! Findings about scenario files and exported card files.

super::catalogue! { SCENARIO_ENTRIES:
    EXPORT_UNLOADABLE = "export.unloadable", Warning, InOrder,
        "The card file that `--export-card` wrote describes a function that the model cannot take on.";
    SCENARIO_MISSED = "scenario.missed", Error, InOrder,
        "A step's result is not what the scenario expects, at the line that the finding names.";
    SCENARIO_NOT_RUN = "scenario.not-run", Error, InOrder,
        "A step that suited its device when the scenario was checked no longer did when its turn came.";
}
