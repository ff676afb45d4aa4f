use std::fmt;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Image {
    /// `sha256:` and the digest of the image's configuration.
    pub id: String,
    /// Full names, such as `docker.io/library/nginx:1.27`.
    pub tags: Vec<String>,
    /// Names of the form `repository@digest`.
    pub digests: Vec<String>,
    /// Bytes in the unpacked layers.
    pub size: u64,
    pub user: ImageUser,
    /// It must not be collected, for one because it could not be pulled again.
    pub pinned: bool,
}

/// Who the image runs as by default.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ImageUser {
    /// Also `Id(0)` for an image that names nobody.
    Id(u32),
    Name(String),
}

impl Default for ImageUser {
    fn default() -> Self {
        Self::Id(0)
    }
}

/// A login at a registry.
#[derive(Clone, PartialEq, Eq)]
pub enum Credentials {
    Password { username: String, password: String },
    Bearer(String),
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Credentials(..)")
    }
}
