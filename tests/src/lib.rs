//! What the tests and the benchmarks share, and the Rust examples of the docs. The whole-system tests are in `system/`.

#[cfg(doctest)]
mod docs {
    #[doc = include_str!("../../README.md")]
    struct Readme;
    #[doc = include_str!("../../docs/guide.md")]
    struct Guide;
    #[doc = include_str!("../../docs/hosting.md")]
    struct Hosting;
    #[doc = include_str!("../../docs/api.md")]
    struct Api;
    #[doc = include_str!("../../docs/postgres.md")]
    struct Postgres;
    #[doc = include_str!("../../docs/testing.md")]
    struct Testing;
}

pub mod mcp_client;
