use hyper::Method;
use weir_text::quote;

use crate::Refusal;
use crate::api::{Access, Scope};

/// Who makes a request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Caller {
    /// As the history shows it.
    pub name: String,
    /// `None` for an operator, who has come without a token through the Unix socket, or with the operator's key.
    pub scope: Option<Scope>,
}

impl Caller {
    pub fn operator(name: impl Into<String>) -> Self {
        Self { name: name.into(), scope: None }
    }

    /// The tenant that the caller is confined to.
    pub fn own_tenant(&self) -> Option<&str> {
        self.scope.as_ref()?.tenant.as_deref()
    }

    /// The tenant that a request is about. The refusal is the same whether or not another tenant exists.
    pub fn tenant<'a>(&'a self, asked: Option<&'a str>) -> Result<Option<&'a str>, Refusal> {
        match (self.own_tenant(), asked) {
            (Some(own), Some(asked)) if !own.eq_ignore_ascii_case(asked) => Err(only_for(own)),
            (own, asked) => Ok(own.or(asked)),
        }
    }

    pub(crate) fn may(&self, access: Access, method: &Method) -> Result<(), Refusal> {
        let Some(scope) = &self.scope else { return Ok(()) };
        match (access, &scope.tenant) {
            (Access::Operator, _) => {
                Err(Refusal::forbidden("no token may do this: use the Unix socket, without a token"))
            }
            (Access::Node, Some(own)) => Err(only_for(own)),
            _ if scope.read_only && method != Method::GET => {
                Err(Refusal::forbidden("this token is read-only"))
            }
            _ => Ok(()),
        }
    }
}

fn only_for(tenant: &str) -> Refusal {
    Refusal::forbidden(format!("this token is only for tenant {}", quote(tenant)))
}
