//! The files of a task farm: where its tasks come from, and the log of their tries.
