//! Tables of things that are set by name.

/// Reads a value into a `T`, or says what was expected instead.
pub type Setter<T> = fn(&mut T, &str) -> Result<(), String>;

/// The names of one setting, separated by spaces with the documented one first, and how to set it.
pub struct Key<T>(pub &'static str, pub Setter<T>);

impl<T> Key<T> {
    pub fn name(&self) -> &'static str {
        self.names().next().unwrap_or_default()
    }

    pub fn names(&self) -> impl Iterator<Item = &'static str> + use<T> {
        self.0.split_ascii_whitespace()
    }

    pub fn find<'a>(table: &'a [Self], name: &str) -> Option<&'a Self> {
        table.iter().find(|key| is_among(name, key.0))
    }

    /// Returns the documented name of the key that is spelt most like `name`.
    pub fn nearest(table: &[Self], name: &str) -> Option<&'static str> {
        nearest(name, table.iter().flat_map(Self::names))
            .and_then(|name| Self::find(table, name))
            .map(Self::name)
    }
}

/// Normalises a name, so that `max_page_size`, `max-page-size` and `maxPageSize` compare equal.
fn letters(name: &str) -> impl Iterator<Item = char> {
    name.chars()
        .filter(|letter| !matches!(letter, '_' | '-' | '.' | ' '))
        .map(|letter| letter.to_ascii_lowercase())
}

pub fn is_same(name: &str, other: &str) -> bool {
    letters(name).eq(letters(other))
}

/// Returns true if `name` is one of the space-separated `names`.
pub fn is_among(name: &str, names: &str) -> bool {
    names.split_ascii_whitespace().any(|other| is_same(name, other))
}

/// The candidate that is spelt most like `word`, for "did you mean".
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    /// The limit is longer than any real name, and keeps a peer's long word cheap to compare.
    const COMPARED_LEN_MAX: usize = 80;
    let word: String = letters(word).take(COMPARED_LEN_MAX).collect();
    let likeness = |candidate: &str| {
        let candidate: String = letters(candidate).collect();
        strsim::normalized_damerau_levenshtein(&word, &candidate) + strsim::sorensen_dice(&word, &candidate)
    };
    let scored = candidates.into_iter().map(|candidate| (likeness(candidate), candidate));
    scored.min_by(|a, b| b.0.total_cmp(&a.0)).map(|(_, candidate)| candidate)
}

/// Formats the message "unknown `what` `name`; did you mean `nearest`?"
pub fn unknown(what: &str, name: &str, nearest: Option<&str>) -> String {
    let hint = nearest.map(|nearest| format!("; did you mean `{nearest}`?")).unwrap_or_default();
    format!("unknown {what} `{}`{hint}", name.escape_debug())
}
