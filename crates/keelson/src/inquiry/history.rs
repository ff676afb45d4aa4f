//! `keelson history`.

use http::Method;
use keelson_explain::history::{Action, Change, History};
use keelson_explain::printable;

use super::Subject;

pub async fn run(subject: Subject) -> anyhow::Result<()> {
    let object = subject.locate().await?;
    let mut history: History = object.ask("history", Method::GET, &[]).await?;
    while let Some(before) = history.changes.last().filter(|_| history.more).map(|oldest| oldest.revision.to_string()) {
        let older: History = object.ask("history", Method::GET, &[("before", &before)]).await?;
        history.more = older.more && !older.changes.is_empty();
        history.changes.extend(older.changes);
    }
    subject.print(&history, text)
}

/// The oldest first, so that the newest ends up beside the prompt.
fn text(History { changes, .. }: &History) -> String {
    let Some(oldest) = changes.last() else {
        return "It has not changed in the time that the history covers.\n".into();
    };
    let start =
        oldest.previous_revision.map(|revision| format!("revision {revision}  is the oldest state that is kept\n"));
    let entries = changes.iter().rev().map(|Change { revision, time, author, action, diff, .. }| {
        let (verb, diff) = match action {
            Action::Created => ("created", &**diff),
            Action::Changed => ("changed", &**diff),
            Action::Deleting => ("marked for deletion", ""),
            Action::Deleted => ("deleted", ""),
        };
        format!("revision {revision}  {time}  {verb} by {author}\n{diff}")
    });
    printable(&Vec::from_iter(start.into_iter().chain(entries)).join("\n"))
}
