//! Makes unmodified blocking libraries yield to withy's scheduler.
