//! Data to stdout and messages to stderr. Colour shows on a terminal only, and never under `NO_COLOR`.

use std::borrow::Cow;
use std::fmt::Display;
use std::io::{ErrorKind, Write};

use anstyle::{AnsiColor, Style};
use anyhow::Result;

use super::Exit;

/// Text from a trace or a file name, with the characters that would steer a terminal spelled out.
pub fn printable(text: &str) -> Cow<'_, str> {
    let steers = |character: char| {
        character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if !text.contains(steers) {
        return text.into();
    }
    let spell = |character: char| {
        if steers(character) { character.escape_default().collect() } else { String::from(character) }
    };
    text.chars().map(spell).collect()
}

/// Writes bytes to stdout as they are. A closed pipe is no error.
pub fn print(data: impl AsRef<[u8]>) -> Result<()> {
    write_all(&mut std::io::stdout().lock(), data.as_ref())
}

/// Writes text with styles to stdout, which drops them where they are not wanted.
pub fn print_styled(text: &str) -> Result<()> {
    write_all(&mut anstream::stdout().lock(), text.as_bytes())
}

fn write_all(stream: &mut impl Write, data: &[u8]) -> Result<()> {
    match stream.write_all(data).and_then(|()| stream.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// Writes one line to stderr. Unlike `eprintln!`, it does not panic when stderr is closed.
pub fn message(text: impl Display) {
    let _ = writeln!(anstream::stderr(), "{}", printable(&text.to_string()));
}

pub fn error(text: impl Display) {
    const LABEL: Style = AnsiColor::Red.on_default().bold();
    let text = text.to_string();
    let lines: Vec<_> = text.lines().map(printable).collect();
    let _ = writeln!(anstream::stderr(), "{LABEL}error:{LABEL:#} {}", lines.join("\n  "));
}

/// Tells the user what ended a command.
pub(super) fn report(failure: &anyhow::Error) -> Exit {
    let mut io_errors = failure.chain().filter_map(|cause| cause.downcast_ref::<std::io::Error>());
    if failure.chain().count() == 1 && io_errors.any(|error| error.kind() == ErrorKind::BrokenPipe) {
        return Exit::Done;
    }
    error(format_args!("{failure:#}"));
    Exit::Refused
}

#[cfg(test)]
mod tests {
    #[test]
    fn control_characters_are_spelled_out() {
        assert_eq!(super::printable("é\x1b[2J\n"), "é\\u{1b}[2J\\n");
    }
}
