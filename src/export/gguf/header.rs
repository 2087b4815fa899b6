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

/// Keys, without the name of their group.
pub type Keys = Vec<(&'static str, Meta)>;

/// The values are GGUF's type numbers.
#[derive(Clone, Copy)]
enum ValueType {
    U8 = 0,
    U32 = 4,
    I32 = 5,
    F32 = 6,
    Bool = 7,
    String = 8,
    Array = 9,
}

impl Meta {
    pub fn put(&self, out: &mut Vec<u8>) {
        match self {
            Self::Count(count) => put_value(out, ValueType::U32, &(*count as u32).to_le_bytes()),
            Self::Real(real) => put_value(out, ValueType::F32, &(*real as f32).to_le_bytes()),
            Self::Flag(flag) => put_value(out, ValueType::Bool, &[u8::from(*flag)]),
            Self::Text(one) => put_value(out, ValueType::String, &text(one)),
            Self::Texts(all) => put_array(out, ValueType::String, all, |one| text(one)),
            Self::Integers(all) => put_array(out, ValueType::I32, all, |one| one.to_le_bytes()),
            Self::Reals(all) => put_array(out, ValueType::F32, all, |one| one.to_le_bytes()),
            Self::Flags(all) => put_array(out, ValueType::Bool, all, |one| [u8::from(*one)]),
            Self::Bytes(all) => put_array(out, ValueType::U8, all, |one| [*one]),
        }
    }
}

fn put_value(out: &mut Vec<u8>, value_type: ValueType, bytes: &[u8]) {
    out.extend((value_type as u32).to_le_bytes());
    out.extend_from_slice(bytes);
}

fn put_array<T, B: AsRef<[u8]>>(
    out: &mut Vec<u8>,
    item_type: ValueType,
    items: &[T],
    bytes: impl Fn(&T) -> B,
) {
    out.extend((ValueType::Array as u32).to_le_bytes());
    out.extend((item_type as u32).to_le_bytes());
    out.extend(size(items.len()));
    for item in items {
        out.extend_from_slice(bytes(item).as_ref());
    }
}

pub fn size(size: usize) -> [u8; 8] {
    (size as u64).to_le_bytes()
}

pub fn text(text: &str) -> Vec<u8> {
    [&size(text.len()), text.as_bytes()].concat()
}
