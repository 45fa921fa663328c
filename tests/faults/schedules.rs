//! Each tick makes one job while coordinators are killed in turn.
