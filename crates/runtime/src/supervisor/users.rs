//! Turns a container's user into numbers, by the image's `/etc/passwd` and `/etc/group`.

use super::protocol::User;
use crate::{Error, Result};

#[derive(Debug, PartialEq)]
pub struct Identity {
    pub uid: u32,
    pub gid: u32,
    /// Includes `gid`.
    pub groups: Vec<u32>,
    pub home: String,
}

fn rows(table: &str) -> impl Iterator<Item = (&str, u32, Vec<&str>)> {
    table.lines().filter_map(|line| {
        let mut fields = line.split(':');
        Some((fields.next()?, id(fields.nth(1)?)?, fields.collect()))
    })
}

/// To the kernel the highest number means "leave as it is", which here would be root.
fn id(text: &str) -> Option<u32> {
    text.parse().ok().filter(|id| *id != u32::MAX)
}

pub fn resolve(wanted: &User, passwd: &str, group: &str) -> Result<Identity> {
    let unknown = |what: &str, name: &str, file: &str| {
        Error::Invalid(format!("the {what} {name:?} is not in the image's /etc/{file}; give a number instead"))
    };
    let number = if wanted.user.is_empty() { Some(0) } else { id(&wanted.user) };
    let account = rows(passwd).find(|(name, uid, _)| number.map_or(*name == wanted.user, |number| number == *uid));
    let uid = number.or(account.as_ref().map(|row| row.1)).ok_or_else(|| unknown("user", &wanted.user, "passwd"))?;
    let field = |at: usize| account.as_ref().and_then(|row| row.2.get(at).copied());
    let gid = match wanted.group.as_str() {
        "" => field(0).and_then(id).unwrap_or(0),
        name => id(name)
            .or_else(|| rows(group).find(|row| row.0 == name).map(|row| row.1))
            .ok_or_else(|| unknown("group", name, "group"))?,
    };
    let mut groups = [&[gid], &wanted.more_groups[..]].concat();
    if let Some((name, ..)) = account.as_ref().filter(|_| wanted.with_image_groups) {
        let has_user = |members: &&str| members.split(',').any(|member| member == *name);
        groups.extend(rows(group).filter(|row| row.2.first().is_some_and(has_user)).map(|row| row.1));
    }
    groups.sort_unstable();
    groups.dedup();
    Ok(Identity { uid, gid, groups, home: field(2).filter(|home| !home.is_empty()).unwrap_or("/").to_owned() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn resolves_names_and_numbers() {
        let passwd = "root:x:0:0::/root:/bin/sh\nbroken\napp:x:7:8::/srv:\nodd:x:4294967295:1::/:";
        for (user, group, with_image_groups, expected) in [
            ("", "", true, Some((0, 0, vec![0], "/root"))),
            ("app", "", true, Some((7, 8, vec![8, 50], "/srv"))),
            ("7", "3", false, Some((7, 3, vec![3], "/srv"))),
            ("1000", "staff", true, Some((1000, 50, vec![50], "/"))),
            ("ghost", "", true, None),
            ("odd", "", true, None),
            ("app", "ghosts", true, None),
        ] {
            let wanted = User { user: user.into(), group: group.into(), more_groups: vec![], with_image_groups };
            let expected = expected.map(|(uid, gid, groups, home)| Identity { uid, gid, groups, home: home.into() });
            assert_eq!(resolve(&wanted, passwd, "staff:x:50:other,app\n").ok(), expected, "{user}:{group}");
        }
    }
}
