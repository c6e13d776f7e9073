//! Compiles the code in the README and the guides as doc tests.

macro_rules! pages {
    ($($name:ident: $path:literal,)*) => {$(
        #[doc = include_str!(concat!("../../../", $path))]
        mod $name {}
    )*};
}

pages! {
    protobuf: "docs/protobuf.md",
    queues: "docs/queues.md",
}
