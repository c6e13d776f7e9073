//! Protobuf written as text, so that a mutation leaves the lengths around it right.
//!
//! | Text | Bytes |
//! |---|---|
//! | `3{…}` | Field 3, with a length |
//! | `3=7`, `3#7` | Field 3 as a varint, and as eight bytes |
//! | `[…]` | A frame of a watch |
//! | `'…'` | Just these bytes |
//!
//! Anything else is passed over, and whatever is open at the end is closed.

pub(super) fn build(mut recipe: &[u8]) -> Vec<u8> {
    // Each open field's number, or `None` for a frame, and the bytes that came before it.
    let mut open = Vec::<(Option<u64>, Vec<u8>)>::new();
    let mut bytes = Vec::new();
    while !recipe.is_empty() || !open.is_empty() {
        let number = take_number(&mut recipe);
        match recipe.split_off_first().unwrap_or(&b'}') {
            b'{' => open.push((Some(number), std::mem::take(&mut bytes))),
            b'[' => open.push((None, std::mem::take(&mut bytes))),
            b'}' | b']' => match open.pop() {
                Some((Some(number), before)) => bytes = [before, field(number, &bytes)].concat(),
                Some((None, before)) => {
                    bytes = [&before[..], &(bytes.len() as u32).to_be_bytes(), &bytes].concat();
                }
                None => {}
            },
            b'=' => bytes.extend([varint(number << 3), varint(take_number(&mut recipe))].concat()),
            b'#' => {
                bytes.extend(varint(number << 3 | 1));
                bytes.extend(take_number(&mut recipe).to_le_bytes());
            }
            b'\'' => {
                let mut parts = recipe.splitn(2, |&byte| byte == b'\'');
                bytes.extend(parts.next().unwrap_or_default());
                recipe = parts.next().unwrap_or_default();
            }
            _ => {}
        }
    }
    bytes
}

pub(super) fn field(number: u64, bytes: &[u8]) -> Vec<u8> {
    [&varint(number << 3 | 2), &varint(bytes.len() as u64), bytes].concat()
}

fn take_number(recipe: &mut &[u8]) -> u64 {
    let mut number = 0_u64;
    while let [digit @ b'0'..=b'9', rest @ ..] = *recipe {
        number = number.wrapping_mul(10).wrapping_add((digit - b'0').into());
        *recipe = rest;
    }
    number
}

fn varint(mut value: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
    bytes
}
