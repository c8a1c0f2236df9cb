//! What a flow says that it calls.

use std::sync::Arc;

use super::{Flow, Program};
use crate::Action;
use crate::action::Code;

pub enum Part<'a> {
    Action(&'a Arc<Code>),
    Child(&'a Arc<Program>),
}

/// The actions that a flow calls: one [`Action`], or a tuple or `Vec` of these. A [`Flow`] among them is one that it runs as a child.
///
/// A flow names them up front because recovery needs their checks and undos without running the flow.
pub trait Actions: Clone + Send + Sync + 'static {
    /// Gives each action to `add`.
    #[doc(hidden)]
    fn each(&self, add: &mut dyn FnMut(Part<'_>));
}

impl<A: 'static, O: 'static> Actions for Action<A, O> {
    fn each(&self, add: &mut dyn FnMut(Part<'_>)) {
        add(Part::Action(&self.code));
    }
}

impl<I: 'static, O: 'static> Actions for Flow<I, O> {
    fn each(&self, add: &mut dyn FnMut(Part<'_>)) {
        add(Part::Child(&self.program));
    }
}

impl<T: Actions> Actions for Vec<T> {
    fn each(&self, add: &mut dyn FnMut(Part<'_>)) {
        self.iter().for_each(|actions| actions.each(add));
    }
}

impl<T: Actions> Actions for Arc<T> {
    fn each(&self, add: &mut dyn FnMut(Part<'_>)) {
        T::each(self, add);
    }
}

impl Actions for () {
    fn each(&self, _: &mut dyn FnMut(Part<'_>)) {}
}

macro_rules! tuples {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<$first: Actions, $($rest: Actions),*> Actions for ($first, $($rest,)*) {
            #[allow(non_snake_case)]
            fn each(&self, add: &mut dyn FnMut(Part<'_>)) {
                let ($first, $($rest,)*) = self;
                $first.each(add);
                $($rest.each(add);)*
            }
        }
        tuples!($($rest)*);
    };
}
tuples!(A B C D E F G H I J K L);
