"""Every block of the zoo. A line here registers it on all backbones, and has it tested, trained and listed."""

from typing import Any

from bp_zoo.attention import (
    a2,
    adl,
    axial,
    bam,
    bp,
    bp_lite,
    bp_spatial,
    cbam,
    cc,
    coord,
    dual,
    ea,
    eca,
    ema,
    fca,
    gam,
    ge,
    ha,
    hoga,
    mhsa,
    nl,
    pfa,
    placements,
    pma,
    sasa,
    se,
    sk,
    slot,
    soca,
    splat,
    srm,
    xlinear,
)
from bp_zoo.attention.block import Block
from bp_zoo.errors import ZooError, some

PLAIN = "plain"  # stands for "no block" wherever a block is named
PAPER_BLOCKS = ("bp", "se", "cbam", "srm", "eca", "fca")  # those of the pooling paper's Table 1

BLOCKS: dict[str, Block] = {
    "bp": Block(
        bp.BinaryPoolingAttention,
        "binary pooling",
        "It pools each channel to the midpoint of its mean and maximum, widens that vector eightfold, narrows it "
        "again, and gates the channels through two sigmoids.",
        "Chen and Zhang, Attention Block Based on Binary Pooling, Applied Sciences 13(18):10012, 2023",
    ),
    "se": Block(
        se.SqueezeExcitation,
        "squeeze and excitation",
        "It gates the channels with a narrow two-layer network of their means.",
        "Hu, Shen and Sun, Squeeze-and-Excitation Networks, CVPR 2018",
    ),
    "cbam": Block(
        cbam.ConvolutionalBlockAttention,
        "CBAM",
        "It gates the channels by their means and maxima, then the positions by a 7x7 convolution.",
        "Woo, Park, Lee and Kweon, CBAM: Convolutional Block Attention Module, ECCV 2018",
    ),
    "srm": Block(
        srm.StyleRecalibration,
        "style-based recalibration",
        "It gates each channel by a weighted sum of its own mean and deviation.",
        "Lee, Kim and Nam, SRM: A Style-based Recalibration Module for Convolutional Neural Networks, ICCV 2019",
    ),
    "eca": Block(
        eca.EfficientChannelAttention,
        "efficient channel attention",
        "It gates the channels with one short convolution along their means.",
        "Wang and others, ECA-Net: Efficient Channel Attention for Deep Convolutional Neural Networks, CVPR 2020",
    ),
    "fca": Block(
        fca.FrequencyChannelAttention,
        "frequency channel attention",
        "It gates the channels with a narrow two-layer network of one cosine-transform coefficient each.",
        "Qin, Zhang, Wu and Li, FcaNet: Frequency Channel Attention Networks, ICCV 2021",
    ),
    "bp_lite": Block(
        bp_lite.LiteBinaryPooling,
        "lightweight binary pooling",
        "bp's pooling and two sigmoids, with W₁ and W₂ cut to about C²/2 parameters.",
        "This project, after Chen and Zhang, 2023",
    ),
    "bp_spatial": Block(
        bp_spatial.SpatialBinaryPooling,
        "binary pooling with a spatial gate",
        "bp, then a 7x7 spatial gate on the midpoint of the mean and the maximum over channels.",
        "This project, after Chen and Zhang, 2023",
    ),
    "ge": Block(
        ge.GatherExcite,
        "gather-excite",
        "x · σ(MLP(ReLU(BN(D x)))), with D a depthwise kernel as large as the map.",
        "Hu and others, Gather-Excite, NeurIPS 2018",
    ),
    "coord": Block(
        coord.CoordinateAttention,
        "coordinate attention",
        "x times one gate for each row and one for each column, from the means along them.",
        "Hou, Zhou and Feng, Coordinate Attention for Efficient Mobile Network Design, CVPR 2021",
        adapted=True,
    ),
    "gam": Block(
        gam.GlobalAttention,
        "the global attention mechanism",
        "An MLP's gate at every position, then the gate of two 7x7 convolutions.",
        "Liu, Shao and Hoffmann, Global Attention Mechanism, 2021",
    ),
    "soca": Block(
        soca.SecondOrderAttention,
        "second-order channel attention",
        "x · σ(MLP(row means of the square root of the channels' covariance)).",
        "Dai and others, Second-order Attention Network for Single Image Super-Resolution, CVPR 2019",
        adapted=True,
    ),
    "ha": Block(
        ha.HarmoniousAttention,
        "harmonious attention's soft part",
        "x · σ(conv(spatial map · channel vector)).",
        "Li, Zhu and Gong, Harmonious Attention Network for Person Re-Identification, CVPR 2018",
        adapted=True,
    ),
    "hoga": Block(
        hoga.HighOrderGroupAttention,
        "auto-learned attention",
        "A searched graph of gates over four groups of channels, added to x, then SE.",
        "Ma, Zhang, Xia and Tao, Auto Learning Attention, NeurIPS 2020",
    ),
    "pfa": Block(
        pfa.PyramidFeatureAttention,
        "pyramid feature attention",
        "SE, then the spatial gate of two paths of 1x9 and 9x1 convolutions.",
        "Zhao and Wu, Pyramid Feature Attention Network for Saliency Detection, CVPR 2019",
        adapted=True,
    ),
    "bam": Block(
        bam.BottleneckAttention,
        "the bottleneck attention module",
        "x · (1 + σ(channel logit · spatial logit)).",
        "Park, Woo, Lee and Kweon, BAM: Bottleneck Attention Module, BMVC 2018",
        placements.BETWEEN_STAGES,
    ),
    "nl": Block(
        nl.NonLocal,
        "non-local blocks",
        "x + BN(W softmax(θ·φ / √width) g).",
        "Wang, Girshick, Gupta and He, Non-local Neural Networks, CVPR 2018",
        placements.MIDDLE,
    ),
    "a2": Block(
        a2.DoubleAttention,
        "double attention",
        "x + W (A softmax(B)ᵀ) softmax(V).",
        "Chen and others, A²-Nets: Double Attention Networks, NeurIPS 2018",
        placements.MIDDLE,
    ),
    "dual": Block(
        dual.DualAttention,
        "dual attention",
        "x + γ₁ · attention between positions + γ₂ · attention between channels.",
        "Fu and others, Dual Attention Network for Scene Segmentation, CVPR 2019",
        placements.FINAL_MAP,
        adapted=True,
    ),
    "cc": Block(
        cc.CrissCrossAttention,
        "criss-cross attention",
        "Twice: x + γ · attention over the position's row and column.",
        "Huang and others, CCNet: Criss-Cross Attention for Semantic Segmentation, ICCV 2019",
        placements.FINAL_MAP,
        adapted=True,
    ),
    "ea": Block(
        ea.EfficientAttention,
        "efficient attention",
        "x + W (V softmax(K)ᵀ) softmax(Q), in four heads.",
        "Shen and others, Efficient Attention: Attention with Linear Complexities, WACV 2021",
        placements.MIDDLE,
        adapted=True,
    ),
    "ema": Block(
        ema.ExpectationMaximisation,
        "expectation-maximisation attention",
        "ReLU(x + BN(W · the map rebuilt from 64 bases that EM fits)).",
        "Li and others, Expectation-Maximization Attention Networks for Semantic Segmentation, ICCV 2019",
        placements.FINAL_MAP,
        adapted=True,
    ),
    "adl": Block(
        adl.AttentionDropout,
        "attention-based dropout",
        "In training, it hides the strongest positions or gates by strength; in evaluation, nothing.",
        "Choe and Shim, Attention-based Dropout Layer for Weakly Supervised Object Localization, CVPR 2019",
        placements.LATE,
    ),
    "sk": Block(
        sk.SelectiveKernel,
        "selective kernels",
        "An ordinary and a grouped 3x3 branch, mixed by a softmax for each channel.",
        "Li, Wang, Hu and Yang, Selective Kernel Networks, CVPR 2019",
        placements.CONV,
    ),
    "splat": Block(
        splat.SplitAttention,
        "split attention",
        "The two groups of a 3x3 convolution, mixed by a softmax for each channel.",
        "Zhang and others, ResNeSt: Split-Attention Networks, 2020",
        placements.CONV,
    ),
    "mhsa": Block(
        mhsa.MultiHeadSelfAttention,
        "multi-head self-attention",
        "softmax(q·(k + r) / √d) v over the whole map, in four heads.",
        "Srinivas and others, Bottleneck Transformers for Visual Recognition, CVPR 2021",
        placements.LAST_STAGE_CONV,
    ),
    "sasa": Block(
        sasa.StandAloneSelfAttention,
        "stand-alone self-attention",
        "softmax(q·(k + r)) v over a 7x7 window, in eight heads.",
        "Ramachandran and others, Stand-Alone Self-Attention in Vision Models, NeurIPS 2019",
        placements.CONV,
    ),
    "axial": Block(
        axial.AxialAttention,
        "axial attention",
        "Self-attention with relative positions along the height, then along the width.",
        "Wang and others, Axial-DeepLab, ECCV 2020",
        placements.CONV,
    ),
    "pma": Block(
        pma.SetPooling,
        "set-transformer pooling",
        "One learned query attends to all positions; then h + ReLU(W h).",
        "Lee and others, Set Transformer, ICML 2019",
        placements.HEAD,
        adapted=True,
    ),
    "slot": Block(
        slot.SlotPooling,
        "slot attention",
        "Four slots compete for the positions over three rounds, and are joined.",
        "Locatello and others, Object-Centric Learning with Slot Attention, NeurIPS 2020",
        placements.HEAD,
        adapted=True,
    ),
    "xlinear": Block(
        xlinear.XLinearPooling,
        "X-Linear attention",
        "A spatial softmax and a channel gate, from the product of the mean feature with each position.",
        "Pan, Yao, Li and Mei, X-Linear Attention Networks for Image Captioning, CVPR 2020",
        placements.HEAD,
        adapted=True,
    ),
}


def find_block(name: str, options: dict[str, Any]) -> Block:
    """The block of that name, provided that it has those options."""
    if name not in BLOCKS:
        raise ZooError(f"there is no block {name!r}; choose from {', '.join(BLOCKS)}")
    block = BLOCKS[name]
    if unknown := [key for key in options if key not in block.options]:
        raise ZooError(f"{name} has no option {some(unknown)}; it has {', '.join(block.options) or 'none'}")
    return block
