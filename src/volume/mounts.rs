//! The mount table.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

pub const TABLE: &str = "/proc/self/mountinfo";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Mount {
    pub id: u64,
    /// The mount that this one is mounted on.
    pub parent: u64,
    /// Major and minor number. Mounts of one filesystem share them.
    pub device: (u32, u32),
    /// The directory of the filesystem that is mounted: `/` unless this is a bind mount of a part.
    pub root: PathBuf,
    pub point: PathBuf,
    pub fs_type: String,
    /// A device, an export, or whatever name a FUSE server gives itself.
    pub source: String,
    /// Each of its entries has an SELinux label of its own. One mounted with `context=` has not.
    pub is_labelled: bool,
}

pub fn read() -> io::Result<Vec<Mount>> {
    Ok(parse(&std::fs::read(TABLE)?))
}

/// The mounts in the text of a `mountinfo` file, in its order.
pub fn parse(table: &[u8]) -> Vec<Mount> {
    table.split(|&byte| byte == b'\n').filter_map(parse_line).collect()
}

fn parse_line(line: &[u8]) -> Option<Mount> {
    let mut fields = line.split(|&byte| byte == b' ');
    let mut text = || str::from_utf8(fields.next()?).ok();
    let (id, parent) = (text()?.parse().ok()?, text()?.parse().ok()?);
    let (major, minor) = text()?.split_once(':')?;
    let (root, point) = (unescape(fields.next()?), unescape(fields.next()?));
    let mut fields = fields.skip_while(|&field| field != b"-").skip(1);
    let (fs_type, source) = (unescape(fields.next()?), unescape(fields.next()?));
    Some(Mount {
        id,
        parent,
        device: (major.parse().ok()?, minor.parse().ok()?),
        root: root.into(),
        point: point.into(),
        fs_type: fs_type.to_string_lossy().into(),
        source: source.to_string_lossy().into(),
        is_labelled: fields
            .next()
            .is_some_and(|options| options.split(|&byte| byte == b',').any(|it| it == b"seclabel")),
    })
}

/// The kernel writes space, tab, newline and backslash as three octal digits.
fn unescape(mut field: &[u8]) -> OsString {
    let mut bytes = Vec::with_capacity(field.len());
    loop {
        let byte;
        (byte, field) = match field {
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', rest @ ..] => {
                ((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'), rest)
            }
            [byte, rest @ ..] => (*byte, rest),
            [] => return OsString::from_vec(bytes),
        };
        bytes.push(byte);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn optional_fields_escapes_and_broken_lines_are_handled() {
        let table = b"36 35 98:0 /a\\040b /mnt/\xff\\134 rw shared:1 master:2 - fuse.x src rw\nbroken\n\
                      37 36 0:5 / /- rw - tmpfs none rw\n";
        let [first, second] = &parse(table)[..] else { panic!("two mounts expected") };
        assert_eq!((first.id, first.parent, first.device, &*first.fs_type), (36, 35, (98, 0), "fuse.x"));
        assert_eq!(first.root.as_os_str(), "/a b");
        assert_eq!(first.point.as_os_str().as_encoded_bytes(), b"/mnt/\xff\\");
        assert_eq!((second.point.to_str(), &*second.fs_type), (Some("/-"), "tmpfs"));
    }
}
