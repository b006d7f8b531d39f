//! Generic code that must go on compiling once its crate depends on withy.

use std::io::{Read, Write};

use withy::io::Green;
use withy_harness::portable::std_pair;

fn pass_a_byte<S>(mut from: &S, mut to: &S) -> u8
where
    for<'a> &'a S: Read + Write,
{
    let mut byte = [0];
    from.write_all(&[7]).unwrap();
    to.read_exact(&mut byte).unwrap();
    byte[0]
}

#[test]
fn a_type_that_is_read_and_written_by_reference_is_inferred() {
    let (near, far) = std_pair();
    assert_eq!(pass_a_byte(&near, &far), 7);
    assert_eq!(pass_a_byte(&Green::new(near).unwrap(), &Green::new(far).unwrap()), 7);
}
