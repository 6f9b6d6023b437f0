//! Extensible priorities (RFC 9218), and as much of Structured Fields (RFC 8941) as reading them
//! takes.

use std::fmt;

use crate::field::decimal;
use crate::message::is_token;

/// How soon a response should be sent, relative to the others on its connection.
///
/// ```
/// use revquic_h3::Priority;
///
/// assert_eq!(Priority::parse(b"u=1, i"), Some(Priority::new(1, true)));
/// assert_eq!(Priority::new(5, false).to_string(), "u=5");
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Priority {
    urgency: u8,
    incremental: bool,
}

const DEFAULT: Priority = Priority::new(3, false);

impl Priority {
    /// Urgency 0 goes first and 7 last; a larger number counts as 7. Incremental responses of one
    /// urgency take turns, and the others are sent one after another.
    pub const fn new(urgency: u8, incremental: bool) -> Self {
        Self {
            urgency: if urgency > 7 { 7 } else { urgency },
            incremental,
        }
    }

    /// From 0, the most urgent, to 7.
    pub fn urgency(self) -> u8 {
        self.urgency
    }

    /// Whether the response is useful in pieces.
    pub fn is_incremental(self) -> bool {
        self.incremental
    }

    /// Reads the value of a `priority` field. Unknown and out-of-range parameters are ignored;
    /// `None` means that the text is no Structured Fields dictionary.
    pub fn parse(text: &[u8]) -> Option<Self> {
        DEFAULT.updated(text)
    }

    /// Applies the parameters in `text` on top of these.
    pub(crate) fn updated(mut self, text: &[u8]) -> Option<Self> {
        let mut text = Text(text.trim_ascii());
        while !text.0.is_empty() {
            let key = text.key()?;
            let value = if text.eat(b'=') {
                text.member()?
            } else {
                Item::Boolean(true)
            };
            text.parameters()?;
            match (key, value) {
                (b"u", Item::Natural(urgency @ 0..=7)) => self.urgency = urgency as u8,
                (b"u", _) => self.urgency = DEFAULT.urgency,
                (b"i", value) => self.incremental = matches!(value, Item::Boolean(true)),
                _ => {}
            }
            text.take(|byte| byte == b' ' || byte == b'\t');
            if !text.0.is_empty() {
                text.eat(b',').then_some(())?;
                text.take(|byte| byte == b' ' || byte == b'\t');
                text.0.first()?;
            }
        }
        Some(self)
    }
}

impl Default for Priority {
    fn default() -> Self {
        DEFAULT
    }
}

impl fmt::Display for Priority {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "u={}{}",
            self.urgency,
            if self.incremental { ", i" } else { "" }
        )
    }
}

impl From<Priority> for revquic::Priority {
    fn from(priority: Priority) -> Self {
        Self::new(priority.urgency, priority.incremental)
    }
}

enum Item {
    Natural(u64),
    Boolean(bool),
    Other,
}

struct Text<'a>(&'a [u8]);

impl<'a> Text<'a> {
    fn next(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    fn eat(&mut self, byte: u8) -> bool {
        self.0.first() == Some(&byte) && self.next().is_some()
    }

    fn take(&mut self, test: impl Fn(u8) -> bool) -> &'a [u8] {
        let (taken, rest) = self
            .0
            .split_at(self.0.iter().take_while(|&&byte| test(byte)).count());
        self.0 = rest;
        taken
    }

    fn key(&mut self) -> Option<&'a [u8]> {
        let key =
            self.take(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_' | b'-' | b'.' | b'*'));
        matches!(key.first()?, b'a'..=b'z' | b'*').then_some(key)
    }

    fn parameters(&mut self) -> Option<()> {
        while self.eat(b';') {
            self.take(|byte| byte == b' ');
            self.key()?;
            if self.eat(b'=') {
                self.item()?;
            }
        }
        Some(())
    }

    /// An item or an inner list.
    fn member(&mut self) -> Option<Item> {
        if !self.eat(b'(') {
            return self.item();
        }
        loop {
            self.take(|byte| byte == b' ');
            if self.eat(b')') {
                return Some(Item::Other);
            }
            self.item()?;
            self.parameters()?;
            b" )".contains(self.0.first()?).then_some(())?;
        }
    }

    fn item(&mut self) -> Option<Item> {
        if matches!(self.0.first()?, b'-' | b'0'..=b'9') {
            return self.number();
        }
        match self.next()? {
            b'?' => return Some(Item::Boolean(b"01".binary_search(&self.next()?).ok()? == 1)),
            b'"' => loop {
                match self.next()? {
                    b'"' => break,
                    b'\\' => b"\"\\".contains(&self.next()?).then_some(())?,
                    b' '..=b'~' => {}
                    _ => return None,
                }
            },
            b':' => {
                self.take(|byte| byte.is_ascii_alphanumeric() || b"+/=".contains(&byte));
                self.eat(b':').then_some(())?;
            }
            b'*' | b'a'..=b'z' | b'A'..=b'Z' => {
                self.take(|byte| is_token(&[byte]) || byte == b':' || byte == b'/');
            }
            _ => return None,
        }
        Some(Item::Other)
    }

    fn number(&mut self) -> Option<Item> {
        let negative = self.eat(b'-');
        let digits = self.take(|byte| byte.is_ascii_digit());
        let value = decimal(digits).filter(|_| digits.len() <= 15)?;
        if self.eat(b'.') {
            let fraction = self.take(|byte| byte.is_ascii_digit());
            return (digits.len() <= 12 && (1..=3).contains(&fraction.len()))
                .then_some(Item::Other);
        }
        Some(if negative && value > 0 {
            Item::Other
        } else {
            Item::Natural(value)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_known_parameters_and_skips_the_rest() {
        for (text, urgency, incremental) in [
            ("", 3, false),
            ("i", 3, true),
            ("u=0,i=?1", 0, true),
            (" i=?0 ,\tu=7 ", 7, false),
            ("u=1, u=6", 6, false),
            ("u=8, i=1", 3, false),
            ("u=-1", 3, false),
            ("u=1.5", 3, false),
            ("u=(1 2), i;q=0.5", 3, true),
            (r#"a="x, u=1 \" y", b=:aGk=:, c=Text/x, u=2;k"#, 2, false),
        ] {
            let expected = Some(Priority::new(urgency, incremental));
            assert_eq!(Priority::parse(text.as_bytes()), expected, "{text}");
        }
    }

    #[test]
    fn refuses_what_is_no_dictionary() {
        for text in [
            "u=", "u=1,", "U=1", "u=1 i", "i=?2", "a=\"x", "a=(1", "a=:x", "u=1.", ",i",
        ] {
            assert_eq!(Priority::parse(text.as_bytes()), None, "{text}");
        }
    }

    #[test]
    fn every_priority_survives_its_text_form() {
        for priority in (0..16).map(|n| Priority::new(n / 2, n % 2 == 1)) {
            assert_eq!(
                Priority::parse(priority.to_string().as_bytes()),
                Some(priority)
            );
        }
    }
}
