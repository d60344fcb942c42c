//! The paths that clients mount.

/// A path as the server compares those that clients mount: absolute, and without empty, `.` or
/// `..` components. It never touches a disk. It is shown escaped: it may come from a client.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
#[display("{}", self.to_bytes().escape_ascii())]
pub struct MountPath(Vec<Vec<u8>>);

impl MountPath {
    /// The longest path that MOUNT can carry, in bytes.
    pub const MAX_LEN: usize = 1024;

    /// Some clients leave out the leading slash, so it is optional.
    pub fn new(path: &[u8]) -> Self {
        let mut components = Vec::new();
        for component in path.split(|&byte| byte == b'/') {
            match component {
                b"" | b"." => {}
                b".." => drop(components.pop()),
                name => components.push(name.to_vec()),
            }
        }
        Self(components)
    }

    /// The names that lead from `ancestor` down to this path.
    pub(crate) fn below(&self, ancestor: &Self) -> Option<&[Vec<u8>]> {
        self.0.strip_prefix(ancestor.0.as_slice())
    }

    /// The path that `names` lead to from this one, where the name at `link` stands for `target`.
    pub(crate) fn through_link(&self, names: &[Vec<u8>], link: usize, target: &[u8]) -> Self {
        let above = self.0.iter().chain(&names[..link]).filter(|_| !target.starts_with(b"/"));
        let below = names[link + 1..].iter().map(Vec::as_slice);
        let all = Vec::from_iter(above.map(Vec::as_slice).chain([target]).chain(below));
        Self::new(&all.join(&b'/'))
    }

    /// The path, with one slash before each name.
    pub fn to_bytes(&self) -> Vec<u8> {
        [b"/".to_vec(), self.0.join(&b'/')].concat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_a_path_are_one_path() {
        for spelling in ["/srv/a", "srv/a/", "//srv/./b/../a", "/../srv/a"] {
            assert_eq!(MountPath::new(spelling.as_bytes()).to_string(), "/srv/a");
        }
        assert_eq!(MountPath::new(b"").to_string(), "/");
        assert_eq!(MountPath::new(b"/a\nb").to_string(), "/a\\nb");
    }

    #[test]
    fn a_prefix_counts_only_in_whole_names() {
        let export = MountPath::new(b"/srv/a");
        assert_eq!(MountPath::new(b"/srv/a/b").below(&export), Some([b"b".to_vec()].as_slice()));
        assert_eq!(MountPath::new(b"/srv/ab").below(&export), None);
    }
}
