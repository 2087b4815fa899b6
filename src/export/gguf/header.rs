//! The values of a GGUF header, as bytes.

pub enum Meta {
    Count(usize),
    Real(f64),
    Flag(bool),
    Text(String),
    Texts(Vec<String>),
    Integers(Vec<i32>),
    Reals(Vec<f32>),
    Flags(Vec<bool>),
    Bytes(Vec<u8>),
}

impl Meta {
    /// A value is its type's number, then its bytes. An array is 9, its items' type, their count, and the items.
    pub fn put(&self, out: &mut Vec<u8>) {
        let (kind, count, bytes): (u32, _, Vec<u8>) = match self {
            Self::Count(count) => (4, None, (*count as u32).to_le_bytes().into()),
            Self::Real(real) => (6, None, (*real as f32).to_le_bytes().into()),
            Self::Flag(flag) => (7, None, vec![u8::from(*flag)]),
            Self::Text(one) => (8, None, text(one)),
            Self::Texts(all) => (8, Some(all.len()), all.iter().flat_map(|one| text(one)).collect()),
            Self::Integers(all) => {
                (5, Some(all.len()), all.iter().flat_map(|one| one.to_le_bytes()).collect())
            }
            Self::Reals(all) => (6, Some(all.len()), all.iter().flat_map(|one| one.to_le_bytes()).collect()),
            Self::Flags(all) => (7, Some(all.len()), all.iter().map(|one| u8::from(*one)).collect()),
            Self::Bytes(all) => (0, Some(all.len()), all.clone()),
        };
        out.extend(count.iter().flat_map(|_| 9_u32.to_le_bytes()));
        out.extend(kind.to_le_bytes());
        out.extend(count.into_iter().flat_map(size));
        out.extend(bytes);
    }
}

pub fn size(size: usize) -> [u8; 8] {
    (size as u64).to_le_bytes()
}

pub fn text(text: &str) -> Vec<u8> {
    [&size(text.len()), text.as_bytes()].concat()
}
