//! The folder of tables: staging, publishing and reading back. Only here is its layout known.
