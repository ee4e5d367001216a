"""Collection of all of an input's problems in one error, with the options that resolve them.

After a failure the input is read again with each suggestion applied, until no problem is left or
one has no suggestion. A cohort that is read with suggested options is always discarded.
"""

from collections.abc import Callable
from typing import Any

from privsurv._cohort.options import ParsedOptions, ReadOptions
from privsurv._errors import InputError
from privsurv._sources.message_formatting import escape_control_characters
from privsurv._sources.suggestions import (
    DiagnosisError,
    MissingColumnsError,
    OptionError,
    Options,
    merge_options,
)
from privsurv_shared.study import StudyDefinition

_MAX_TRIAL_COUNT = 15
_COLUMN_PLACEHOLDER = "COLUMN"


def diagnose_input(
    error: InputError,
    raw_options: ReadOptions,
    study: StudyDefinition,
    parse: Callable[[ReadOptions, StudyDefinition], ParsedOptions],
    read: Callable[[ParsedOptions, StudyDefinition], object],
) -> InputError:
    """Return a new error that lists `error` and the problems that follow its resolution."""
    options = parse(raw_options, study)
    suggested = trial = _normalize_options(raw_options, options)
    original, problems, has_placeholders, is_resolved = suggested, [], False, False
    for _ in range(_MAX_TRIAL_COUNT):
        problems.append(escape_control_characters(str(error)))
        if isinstance(error, MissingColumnsError):
            error, study = _suggest_columns(error, options, study)
        if not isinstance(error, OptionError):
            break
        suggested = merge_options(suggested, error.suggested)
        has_placeholders |= error.suggested != error.trial
        previous_trial, trial = trial, merge_options(trial, error.trial)
        if trial == previous_trial:
            is_resolved = error.suggested != error.trial
            break
        try:
            options = parse(trial, study)
        except InputError:  # It is about the trial options, not the user's.
            break
        try:
            read(options, study)
        except InputError as next_error:
            error = next_error
        else:
            is_resolved = True
            break
    problems = list(dict.fromkeys(problems))
    if suggested == original:
        return InputError("\n\n".join(problems))
    steps = ["check this against the problems above", "run it"]
    if has_placeholders:
        steps.insert(1, "replace its placeholders")
    if not is_resolved:
        steps.insert(0, "resolve the last problem")
    heading = [f"The input has {len(problems)} problems."] if len(problems) > 1 else []
    keyword_line = ", ".join(f"{key}={value!r}" for key, value in suggested.items())
    instruction = f"{', '.join(steps[:-1]).capitalize()}, and {steps[-1]}:\n  {keyword_line}"
    diagnosis = DiagnosisError("\n\n".join([*heading, *problems, instruction]))
    diagnosis.keyword_line = keyword_line
    diagnosis.changed_options = {k: v for k, v in suggested.items() if v != original.get(k)}
    return diagnosis


def _normalize_options(raw_options: ReadOptions, options: ParsedOptions) -> dict[str, Any]:
    """Return the user's options with resolved keys and lists, so that suggestions can merge."""
    normalized = options.model_dump(include=set(raw_options), exclude_defaults=True)
    if options.blank_is_censored and "censored_value" in normalized:
        normalized["censored_value"].pop()  # `parse_options` appended the empty status.
    if "cutoff" in normalized:
        normalized["cutoff"] = raw_options["cutoff"] and str(options.cutoff)
    return {key: value for key, value in normalized.items() if value}


def _suggest_columns(
    error: MissingColumnsError, options: ParsedOptions, study: StudyDefinition
) -> tuple[OptionError, StudyDefinition]:
    """Also return the study to read with next, which lacks the covariates that have no column."""
    guesses = error.guesses
    roles = {key: guesses[name] for key, name in options.roles.items() if name in guesses}
    columns = {
        covariate.name: guesses[name]
        for covariate in study.covariates
        if (name := options.get_covariate_column(covariate.name)) in guesses
    }

    def fill_placeholders(names: Options) -> dict[str, str]:
        return {key: name or _COLUMN_PLACEHOLDER for key, name in names.items()}

    suggested: dict[str, Any] = fill_placeholders(roles)
    trial: dict[str, Any] = dict(roles)
    if columns:
        suggested["columns"] = fill_placeholders(columns)
        trial["columns"] = {key: name for key, name in columns.items() if name}
    covariates = [c for c in study.covariates if columns.get(c.name, c.name)]
    if guesses.keys() & options.where.keys() or not all(roles.values()):
        trial = {}
    return OptionError(str(error), suggested, trial), study.model_copy(
        update={"covariates": covariates}
    )
