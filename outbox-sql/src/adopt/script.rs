//! An adoption as one script, for `outbox adopt --print`.

use super::bridge::Bridge;
use super::mapping::Mapping;
use super::request::ExistingRows;
use super::statements::{Statements, script};

/// `statements` are the copier's.
pub(super) fn adoption_script(
    mapping: &Mapping,
    statements: &Statements,
    existing: ExistingRows,
) -> String {
    let bridge = Bridge(mapping);
    let copies_rows = existing != ExistingRows::Skip;
    let tells_published = mapping.columns.published_at.is_some();
    let all_rows = statements.with("is_in_batch", "1 = 1");
    let copied_rows = statements.with("is_in_batch", statements.render("is_copied"));

    let mut steps =
        vec![statements.render("begin_script"), statements.render("shorten_lock_waits")];
    steps.extend(bridge.prepare());
    steps.push(statements.render("lock_out_writers"));
    steps.push(all_rows.render_if(copies_rows, "copy_rows"));
    steps.push(all_rows.render_if(copies_rows, "record_copied_rows"));
    steps.extend(bridge.create_triggers());
    steps.push(statements.render("commit_and_unlock"));
    steps.push(copied_rows.render_if(tells_published, "mark_rows"));
    steps.push(statements.render("drop_ledger"));
    steps.push(statements.render("end_script"));
    script(&steps, "\n\n") + "\n"
}
