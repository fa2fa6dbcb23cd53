//! An image's users. The C library would look them up with code from the image. Both the init and
//! the `pod` sandbox are built with this file.

use std::fs::OpenOptions;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;

/// Either file may have been replaced by a FIFO.
const O_NONBLOCK: i32 = 0o4000;
const MOST_BYTES: u64 = 1 << 20;

#[derive(Clone, Default)]
pub(crate) struct User {
    pub(crate) uid: u32,
    pub(crate) gid: u32,
    pub(crate) groups: Vec<u32>,
    pub(crate) home: String,
}

/// `/etc/passwd` and `/etc/group` at one moment.
#[derive(Default)]
pub(crate) struct Users {
    passwd: String,
    group: String,
}

impl Users {
    pub(crate) fn read() -> Self {
        let text = |path: &str| {
            let mut bytes = Vec::new();
            if let Ok(file) = OpenOptions::new().read(true).custom_flags(O_NONBLOCK).open(path) {
                let _ = file.take(MOST_BYTES).read_to_end(&mut bytes);
            }
            String::from_utf8_lossy(&bytes).into_owned()
        };
        Self { passwd: text("/etc/passwd"), group: text("/etc/group") }
    }

    /// Finds `USER` or `USER:GROUP`, each a name or a number.
    pub(crate) fn find(&self, wanted: &str) -> Option<User> {
        let (name, group) = wanted.split_once(':').unwrap_or((wanted, ""));
        let name = if ["", "root"].contains(&name) { "0" } else { name };
        let mut user = match rows(&self.passwd, 6).find(|row| row[0] == name || row[2] == name) {
            Some(row) => {
                let member = |group: &Vec<&str>| group[3].split(',').any(|name| name == row[0]);
                let groups = rows(&self.group, 4).filter(member);
                let groups = groups.filter_map(|group| group[2].parse().ok()).collect();
                let uid = row[2].parse().ok()?;
                let gid = row[3].parse().ok()?;
                User { uid, gid, groups, home: row[5].into() }
            }
            None => User { uid: name.parse().ok()?, home: "/".into(), ..User::default() },
        };
        if !group.is_empty() {
            let row = rows(&self.group, 4).find(|row| row[0] == group);
            user.gid = row.map_or(group, |row| row[2]).parse().ok()?;
            user.groups = Vec::new();
        }
        Some(user)
    }
}

fn rows(text: &str, columns: usize) -> impl Iterator<Item = Vec<&str>> {
    let rows = text.lines().map(|line| line.split(':').collect::<Vec<_>>());
    rows.filter(move |row| row.len() >= columns)
}
