use clap::error::{ContextKind, ContextValue, ErrorKind};

/// Turns clap's error into one line that quotes no value: a misplaced one may be a password.
pub fn refusal(mut error: clap::Error) -> anyhow::Error {
    use ErrorKind::{DisplayHelp, DisplayHelpOnMissingArgumentOrSubcommand, DisplayVersion};
    let kind = error.kind();
    if matches!(kind, DisplayHelp | DisplayHelpOnMissingArgumentOrSubcommand | DisplayVersion) {
        error.exit();
    }
    let is_word = |text: &str| text.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'-');
    let mut hide = |part: ContextKind, harmless: &dyn Fn(&str) -> bool| {
        if matches!(error.get(part), Some(ContextValue::String(text)) if !harmless(text)) {
            error.insert(part, ContextValue::String("***".into()));
            error.remove(ContextKind::Suggested);
        }
    };
    hide(ContextKind::InvalidValue, &str::is_empty);
    hide(ContextKind::InvalidSubcommand, &is_word);
    if kind == ErrorKind::UnknownArgument {
        hide(ContextKind::InvalidArg, &|text| {
            text.starts_with('-') && is_word(&text.replace('_', ""))
        });
    }
    error.remove(ContextKind::Usage);
    let text = error.to_string();
    let paragraphs = text.trim_start_matches("error: ").split("\n\n");
    let sentences = paragraphs
        .map(|paragraph| paragraph.split_whitespace().collect::<Vec<_>>().join(" "))
        .filter(|sentence| !sentence.is_empty() && !sentence.starts_with("For more information"));
    anyhow::anyhow!("{}; see --help", sentences.collect::<Vec<_>>().join("; "))
}
