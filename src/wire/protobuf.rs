//! Walks protobuf fields without a schema and without copying.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Value<'a> {
    Varint(u64),
    /// Four or eight bytes.
    Fixed(&'a [u8]),
    /// A string, bytes or a nested message.
    Bytes(&'a [u8]),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Error {
    #[error("the protobuf data is truncated")]
    Truncated,
    #[error("the data is not valid protobuf")]
    Malformed,
}

/// The fields of `message` as (number, value), ending after the first error.
pub(crate) fn fields(mut message: &[u8]) -> impl Iterator<Item = Result<(u32, Value<'_>), Error>> {
    std::iter::from_fn(move || (!message.is_empty()).then(|| next_field(&mut message).inspect_err(|_| message = &[])))
}

/// The last string, bytes or message field with this number, as protobuf's rule for repeats has it.
pub(crate) fn bytes_field(message: &[u8], number: u32) -> Result<Option<&[u8]>, Error> {
    fields(message).try_fold(None, |found, field| match field? {
        (n, Value::Bytes(bytes)) if n == number => Ok(Some(bytes)),
        _ => Ok(found),
    })
}

fn next_field<'a>(rest: &mut &'a [u8]) -> Result<(u32, Value<'a>), Error> {
    let tag = varint(rest)?;
    let number = u32::try_from(tag >> 3).ok().filter(|number| *number > 0).ok_or(Error::Malformed)?;
    Ok((number, value(tag, rest)?))
}

/// As [`fields`], but as lenient as etcd is with a request. A group comes as an empty [`Value::Fixed`].
pub(crate) fn request_fields(mut message: &[u8]) -> impl Iterator<Item = Result<(u32, Value<'_>), Error>> {
    std::iter::from_fn(move || {
        (!message.is_empty()).then(|| next_request_field(&mut message).inspect_err(|_| message = &[]))
    })
}

fn next_request_field<'a>(rest: &mut &'a [u8]) -> Result<(u32, Value<'a>), Error> {
    let tag = varint(rest)?;
    let number = u32::try_from((tag >> 3) as i32).ok().filter(|number| *number > 0).ok_or(Error::Malformed)?;
    if tag & 7 != 3 {
        return Ok((number, value(tag, rest)?));
    }
    let mut depth = 1usize;
    while depth > 0 {
        match varint(rest)? & 7 {
            3 => depth += 1,
            4 => depth -= 1,
            other => _ = value(other, rest)?,
        }
    }
    Ok((number, Value::Fixed(&[])))
}

fn value<'a>(tag: u64, rest: &mut &'a [u8]) -> Result<Value<'a>, Error> {
    Ok(match tag & 7 {
        0 => Value::Varint(varint(rest)?),
        1 => Value::Fixed(rest.split_off(..8).ok_or(Error::Truncated)?),
        5 => Value::Fixed(rest.split_off(..4).ok_or(Error::Truncated)?),
        2 => {
            let length = usize::try_from(varint(rest)?).map_err(|_| Error::Malformed)?;
            Value::Bytes(rest.split_off(..length).ok_or(Error::Truncated)?)
        }
        _ => return Err(Error::Malformed),
    })
}

pub(crate) fn varint(rest: &mut &[u8]) -> Result<u64, Error> {
    let mut value = 0;
    for shift in (0..70).step_by(7) {
        let byte = *rest.split_off_first().ok_or(Error::Truncated)?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(value);
        }
    }
    Err(Error::Malformed)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use prost::encoding;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn reads_what_prost_writes_and_notices_a_cut(number in 1..5000u32, integer: u64, bytes: Vec<u8>) {
            let mut message = Vec::new();
            encoding::uint64::encode(1, &integer, &mut message);
            encoding::bytes::encode(number, &bytes, &mut message);
            let read: Vec<_> = fields(&message).collect();
            prop_assert_eq!(read, [Ok((1, Value::Varint(integer))), Ok((number, Value::Bytes(&bytes)))]);
            prop_assert_eq!(bytes_field(&message[..message.len() - 1], number), Err(Error::Truncated));
        }
    }
}
