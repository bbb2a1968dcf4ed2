BY_hJ(&è0?¿=¿šÏn?Fø¿Ì>uà¿›×_?dF½Ê
9?gû¾bexpected by conformance