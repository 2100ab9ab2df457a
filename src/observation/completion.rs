//! An error completion as one line tells of it, by its verbs status or by the card's syndrome.

use hw_defs::mlx5::CqeSyndrome;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ErrorCompletion {
    pub(crate) status: Option<WcStatus>,
    /// mthca and mlx4 number the syndromes as mlx5 does.
    pub(crate) syndrome: Option<CqeSyndrome>,
    pub(crate) vendor: Option<u32>,
    pub(crate) qpn: Option<u32>,
    /// The application that printed it; `None` for a driver.
    pub(crate) program: Option<&'static str>,
}

impl ErrorCompletion {
    /// For a line that has only the words of a status.
    pub(crate) const UNNAMED_PROGRAM: &str = "a program or a kernel protocol";

    pub(crate) fn of_syndrome(syndrome: u8, vendor: Option<u32>) -> Self {
        Self { syndrome: Some(CqeSyndrome(syndrome)), vendor, ..Self::default() }
    }

    pub(crate) fn of_status(status: WcStatus, vendor: Option<u32>) -> Self {
        let syndrome = status.row().and_then(|row| row.2);
        Self { status: Some(status), syndrome, vendor, ..Self::default() }
    }

    pub(crate) fn is_flush(&self) -> bool {
        self.syndrome == Some(CqeSyndrome::WR_FLUSH_ERR)
    }
}

/// `enum ibv_wc_status`, which the kernel numbers alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct WcStatus(pub(crate) u8);

/// A name, the words of `ibv_wc_status_str`, and the syndrome that the drivers turn into it.
type StatusRow = (&'static str, &'static str, Option<CqeSyndrome>);

/// From status 1 on.
const STATUSES: [StatusRow; 21] = [
    ("LOC_LEN_ERR", "local length error", Some(CqeSyndrome::LOCAL_LENGTH_ERR)),
    ("LOC_QP_OP_ERR", "local QP operation error", Some(CqeSyndrome::LOCAL_QP_OP_ERR)),
    ("LOC_EEC_OP_ERR", "local EE context operation error", None),
    ("LOC_PROT_ERR", "local protection error", Some(CqeSyndrome::LOCAL_PROT_ERR)),
    ("WR_FLUSH_ERR", "work request flushed error", Some(CqeSyndrome::WR_FLUSH_ERR)),
    ("MW_BIND_ERR", "memory management operation error", Some(CqeSyndrome::MW_BIND_ERR)),
    ("BAD_RESP_ERR", "bad response error", Some(CqeSyndrome::BAD_RESP_ERR)),
    ("LOC_ACCESS_ERR", "local access error", Some(CqeSyndrome::LOCAL_ACCESS_ERR)),
    ("REM_INV_REQ_ERR", "remote invalid request error", Some(CqeSyndrome::REMOTE_INVAL_REQ_ERR)),
    ("REM_ACCESS_ERR", "remote access error", Some(CqeSyndrome::REMOTE_ACCESS_ERR)),
    ("REM_OP_ERR", "remote operation error", Some(CqeSyndrome::REMOTE_OP_ERR)),
    (
        "RETRY_EXC_ERR",
        "transport retry counter exceeded",
        Some(CqeSyndrome::TRANSPORT_RETRY_EXC_ERR),
    ),
    ("RNR_RETRY_EXC_ERR", "RNR retry counter exceeded", Some(CqeSyndrome::RNR_RETRY_EXC_ERR)),
    ("LOC_RDD_VIOL_ERR", "local RDD violation error", None),
    ("REM_INV_RD_REQ_ERR", "remote invalid RD request", None),
    ("REM_ABORT_ERR", "aborted error", Some(CqeSyndrome::REMOTE_ABORTED_ERR)),
    ("INV_EECN_ERR", "invalid EE context number", None),
    ("INV_EEC_STATE_ERR", "invalid EE context state", None),
    ("FATAL_ERR", "fatal error", None),
    ("RESP_TIMEOUT_ERR", "response timeout error", None),
    ("GENERAL_ERR", "general error", None),
];

/// How the kernel and older libraries word some of them.
const OTHER_WORDS: [(&str, u8); 4] = [
    ("wr flushed", 5),
    ("memory bind operation error", 6),
    ("invalid request error", 9),
    ("operation aborted", 16),
];

impl WcStatus {
    fn row(self) -> Option<&'static StatusRow> {
        STATUSES.get(usize::from(self.0).checked_sub(1)?)
    }

    /// Its name after `IBV_WC_`, and its meaning.
    pub(crate) fn names(self) -> Option<(&'static str, &'static str)> {
        self.row().map(|row| (row.0, row.1))
    }

    /// The status whose words this lower-case text begins with.
    pub(crate) fn from_words(text: &str) -> Option<Self> {
        let usual = STATUSES.iter().map(|row| row.1).zip(1..);
        let mut all = usual.chain(OTHER_WORDS);
        all.find(|(words, _)| text.starts_with(&words.to_ascii_lowercase())).map(|it| Self(it.1))
    }
}
