//! Output for people. Views are built as ratatui lines, which are either printed or drawn by `top`.

pub(super) mod format;
mod output;
mod status;
mod table;
#[cfg(test)]
pub(super) mod tests;
mod text;

pub(super) use self::output::{Output, colour_allowed, print_json};
pub(super) use self::status::{blind_spots, caveats, list_share, no_findings};
pub(super) use self::table::Table;
pub(super) use self::text::{Document, alarm, bold, dim, plain, safe, warning};
